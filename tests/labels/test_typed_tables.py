"""Tables as people type them and spreadsheets save them."""

import numpy as np
import pytest
from support.input_files import noise, save

from rasterseg import InputError, open_labels, open_scene
from rasterseg.mapping.matrices import loss_matrix
from rasterseg.raster.legend import MapClass

LEGEND = (MapClass(1, "ice"), MapClass(2, "rock"))


@pytest.mark.parametrize(
    "text",
    [
        "Field points\n\nx,y,class\n400015.5,5199975,ice\n",
        "\ufeffsep=;\r\nx;y;class\r\n400.015,5;5.199.975;ice\r\n",
        '# exported: 2020-01-01\n"X","Y","class"\n"400,015.5","5,199,975",ice\n',
        "x\ty\tclass\n400\u00a0015,5\t5 199 975\tice\n",
        "x,y,class\n400015.5,5199975,ice\nNA,NA,rock\n400100,,rock\n",
        "class,geometry\nice,POINT (400015.5 5199975)\n",
    ],
)
def test_points(tmp_path, text):
    scene = open_scene(save(tmp_path / "a.tif", noise((9, 9))))
    (tmp_path / "a.csv").write_bytes(text.encode())
    labels = open_labels(tmp_path / "a.csv", scene)
    assert np.argwhere(labels.codes.compute()).tolist() == [[2, 1]]
    assert [entry.name for entry in labels.legend] == ["ice"]


@pytest.mark.parametrize(
    "text",
    [
        "Costs; as agreed,,\n,,\n,ice,rock\nice,0,1200.5\nrock,0.25,0\n",
        "sep=;\n;Ice;Rock\nice;0;1.200,5\nrock;0,25;0\n;;\n",
        "\tice\trock\nice\t0\t1 200,5\nrock\t0,25\t0\n",
        'decided,1,2\n1,,"1,200.5"\n2,0.25,\n',
    ],
)
def test_losses(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert loss_matrix(tmp_path / "a.csv", LEGEND).tolist() == [[0, 1200.5], [0.25, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (";ice;rock\nice;0;1.200\nrock;0,25;0\n", "1.200 may hold thousands"),
        (',rock\nice,"1,200"\n', "1,200 may hold thousands"),
        (",rock\nice,3\nice,4\n", "two entries for ice and rock"),
        (",snow,lake\nice,1,2\nrock,2,1\n", "the classes are ice, rock"),
    ],
)
def test_doubtful_losses_are_refused(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        loss_matrix(tmp_path / "a.csv", LEGEND)

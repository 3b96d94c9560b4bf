"""An option is declared once, and reaches Python, the command line and workflow files."""

import inspect

import click
import pytest

import rasterseg
from rasterseg import options
from rasterseg.cli.main import rasterseg as commands
from rasterseg.cli.main import run
from rasterseg.declarations import declared
from rasterseg.jobs.workflow_file import Modelling, Reading, Running


@pytest.mark.parametrize(
    ("group", "function", "table"),
    [
        (options.SceneOptions, rasterseg.open_scene, Reading),
        (options.LabelOptions, rasterseg.open_labels, Modelling),
        (options.RunOptions, rasterseg.running, Running),
    ],
)
def test_a_group_reaches_every_interface(group, function, table):
    names = set(declared(group))
    segment = commands.get_command(click.Context(commands), "segment")
    assert len(names) >= 5
    assert names <= set(inspect.signature(function).parameters)
    assert all(f"\n{name}\n" in function.__doc__ for name in names)
    assert names <= {parameter.name for parameter in segment.params}
    assert names <= set(table.__struct_fields__)


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="no_data"):
        rasterseg.open_scene("image.tif", no_data=0)


def test_an_error_names_the_keyword_in_python_and_the_flag_on_the_command_line(capsys):
    with pytest.raises(rasterseg.InputError) as caught:
        rasterseg.open_scene("image.tif", date="May")
    assert (caught.value.source, caught.value.remedy) == ("`date='May'`", "write it as YYYY-MM-DD")
    assert run(["segment", "image.tif", "--classes", "2", "--date", "May", "-o", "map.tif"]) == 1
    assert capsys.readouterr().err == "Error: --date May: write it as YYYY-MM-DD\n"


def test_a_workflows_error_names_its_key(tmp_path, capsys):
    path = tmp_path / "batch.toml"
    path.write_text("version = 1\nscenes = ['a.tif']\n[model]\nclasses = 2\nlabel_field = 'cover'")
    assert run(["run", str(path)]) == 1
    assert "`label_field` needs `labels`" in capsys.readouterr().err

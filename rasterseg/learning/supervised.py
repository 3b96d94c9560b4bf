from typing import Any

from rasterseg.learning.learn import learn


def learn_with_labels(inputs: Any, _: Any) -> Any:
    return learn(inputs)

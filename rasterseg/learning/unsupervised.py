from rasterseg.learning.learn import learn as learn_without_labels  # noqa: F401

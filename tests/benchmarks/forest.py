"""What a practitioner writes: a random forest, then a 7 x 7 majority filter.

python forest.py IMAGE TRAINING OUT
"""

import sys

import numpy as np
from cases import read, write
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

(image, grid), train = read(sys.argv[1]), read(sys.argv[2])[0][0]
pixels = image.reshape(len(image), -1).T
chosen = np.random.default_rng(0).permutation(np.flatnonzero(train))[:30000]
model = RandomForestClassifier(100, min_samples_leaf=2, n_jobs=-1, random_state=0)
labels = model.fit(pixels[chosen], train.ravel()[chosen]).predict(pixels).reshape(train.shape)
votes = [ndimage.uniform_filter((labels == k).astype("f4"), 7) for k in model.classes_]
write(sys.argv[3], model.classes_[np.argmax(votes, axis=0)][None], grid)

"""Make a picture from `spid capture --model none --readings`, with NumPy alone: reconstruct.py IN.npz OUT.npy"""

import sys

import numpy as np

file = dict(np.load(sys.argv[1]))
picture = np.zeros(file["flat"].shape)

# A pattern lights one block, so each is solved alone: by least squares, with a penalty on steps between neighbours.
steps = np.diff(np.eye(32), axis=0)
roughness = np.kron(steps.T @ steps, np.eye(32)) + np.kron(np.eye(32), steps.T @ steps) + 1e-6 * np.eye(1024)
for y, x in np.unique(file["corner"], axis=0):
    own = (file["corner"] == (y, x)).all(axis=1)
    patterns = (file["shapes"][file["shape"][own]] * file["open"][own].repeat(8, 1).repeat(8, 2)).reshape(-1, 1024)
    weight = 3 + 50 * file["variance"][own].mean()
    light = np.linalg.solve(patterns.T @ patterns + weight * roughness, patterns.T @ file["readings"][own])
    picture[:, y : y + 32, x : x + 32] = light.T.reshape(-1, 32, 32)

np.save(sys.argv[2], picture / file["flat"])  # [channel, y, x], with 1 for white

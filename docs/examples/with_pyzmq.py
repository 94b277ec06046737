"""python with_pyzmq.py ENDPOINT"""

import json
import sys

import numpy as np
import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.rcvhwm = 2  # never CONFLATE: it would drop the header
socket.subscribe(b"")
socket.connect(sys.argv[1])
while True:
    devices, pixels = socket.recv_multipart()
    header = json.loads(devices)
    image = np.frombuffer(pixels, header["dtype"]).reshape(header["shape"])
    print(header["seq"], image.shape)

"""python with_pyzmq.py ENDPOINT"""

import json
import sys

import numpy as np
import zmq

socket = zmq.Context().socket(zmq.SUB)  # set neither RCVHWM, which keeps old frames, nor CONFLATE, which drops headers
socket.subscribe(b"")
socket.connect(sys.argv[1])
while True:
    head, pixels = socket.recv_multipart()
    while socket.poll(0):  # skip to the newest
        head, pixels = socket.recv_multipart()
    header = json.loads(head)
    image = np.frombuffer(pixels, header["dtype"]).reshape(header["shape"])
    print(header["seq"], image.shape)

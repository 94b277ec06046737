"""python gather.py OUTPUT_ENDPOINT CAMERA_ENDPOINT..."""

import sys

import zmq

context = zmq.Context()
cameras, output = context.socket(zmq.XSUB), context.socket(zmq.XPUB)
cameras.rcvhwm = output.sndhwm = 16
output.bind(sys.argv[1])
for endpoint in sys.argv[2:]:
    cameras.connect(endpoint)
zmq.proxy(cameras, output)

"""python with_imagezmq.py ENDPOINT"""

import sys

import imagezmq

hub = imagezmq.ImageHub(sys.argv[1], REQ_REP=False)
while True:
    name, image = hub.recv_image()
    print(name, image.shape)

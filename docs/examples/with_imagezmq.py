"""python with_imagezmq.py ENDPOINT"""

import sys

import cv2
import imagezmq

hub = imagezmq.ImageHub(sys.argv[1], REQ_REP=False)
while True:
    name, image = hub.recv_image()
    while hub.zmq_socket.poll(0):  # skip to the newest
        name, image = hub.recv_image()
    if image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)  # the order that OpenCV expects
    print(name, image.shape)

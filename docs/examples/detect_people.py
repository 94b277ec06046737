"""python detect_people.py ENDPOINT: finds people with OpenCV, as the upright shapes that move before a fixed camera."""

import sys

import cv2

from spid import Subscriber

background = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
gaps = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
with Subscriber(sys.argv[1]) as frames:
    for frame in frames:  # always the newest, however slow the detector is
        moving = cv2.morphologyEx(background.apply(frame.image), cv2.MORPH_CLOSE, gaps)
        shapes = cv2.connectedComponentsWithStats(moving)[2][1:].tolist()
        people = [[x, y, width, height] for x, y, width, height, area in shapes if height > width and area > 300]
        print(frame.header["seq"], frame.image.shape, "people:", people)

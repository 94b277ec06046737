"""python detect_people.py ENDPOINT, with OpenCV 4"""

import sys

import cv2

from spid import Subscriber

detector = cv2.HOGDescriptor()
detector.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())
with Subscriber(sys.argv[1]) as frames:
    for frame in frames:  # always the newest, however slow the detector is
        doubled = cv2.resize(frame.image, None, fx=2, fy=2)  # it needs people 128 pixels tall
        boxes, _ = detector.detectMultiScale(doubled)
        print(frame.header["seq"], frame.image.shape, "people:", [(box // 2).tolist() for box in boxes])

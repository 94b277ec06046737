"""python blocking.py ENDPOINT"""

import sys

from spid import CameraSilentError, Subscriber

with Subscriber(sys.argv[1], timeout_s=30) as frames:
    try:
        for frame in frames:
            print(frame.header["seq"], frame.image.shape, f"{frame.mask.mean():.0%} masked")
    except CameraSilentError:
        sys.exit("the camera has stopped")

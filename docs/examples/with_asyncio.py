"""python with_asyncio.py ENDPOINT"""

import asyncio
import sys

from spid import Subscriber


async def main():
    async with Subscriber(sys.argv[1]) as frames:
        async for frame in frames:
            print(frame.header["seq"], frame.image.shape)


asyncio.run(main())

"""Room for Python's call stack.

CPython keeps frames in chunks of 16 kB, and gives a chunk back to the system as soon as it is empty. Under pytest and
Django the stack is deep, so many calls begin a chunk, and each of those takes some 200 times as long as another call.
"""


def with_room(function):
    return function()


# A frame of just over 256 kB gets a chunk of 512 kB, and the frames above it use the rest.
with_room.__code__ = with_room.__code__.replace(co_stacksize=2**15)

"""An image's bytes and pixels, in either host. It is imported only once there is an image to read.

`decode(data, fit, filter)` gives RGB [height, width, 3]: upright, on white where transparent, and scaled.
"""

import sys

if sys.platform == "emscripten":
    from jird.host.browser.fetch import fetch
    from jird.host.browser.images import decode
else:
    from jird.host.native.fetch import fetch
    from jird.host.native.images import decode

__all__ = ["decode", "fetch"]

"""Small motion files, and helpers for the tests of readers."""

import torch

NTU_FILE_NAME = "S001C001P001R001A001.skeleton"

ASF = """:version 1.10
:units
  length 0.45
  angle deg
:root
  order TX TY TZ RX RY RZ
  axis XYZ
:bonedata
  begin
    name arm
    direction 1 0 0
    length 2
    axis 0 0 90 XYZ
    dof rx
  end
:hierarchy
  begin
    root arm
  end
"""

AMC = ":FULLY-SPECIFIED\n:DEGREES\n1\nroot 1 2 3 0 0 0\narm 90\n2\nroot 1 2 3 90 0 90\narm 90\n"

BVH = """HIERARCHY
ROOT hip
{
  OFFSET 0 0 0
  CHANNELS 6 Xposition Yposition Zposition Zrotation Yrotation Xrotation
  JOINT knee
  {
    OFFSET 2 0 0
    CHANNELS 3 Zrotation Yrotation Xrotation
    End Site
    {
      OFFSET 0 1 0
    }
  }
}
MOTION
Frames: 2
Frame Time: 0.01
1 2 3 0 0 0 0 0 0
1 2 3 90 0 0 0 0 0
"""

TEXT_VARIANTS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "tabs and trailing spaces": lambda text: text.replace(" ", "\t").replace("\n", "  \n"),
    "no final newline": str.rstrip,
    "lower case": str.lower,
    "upper case": str.upper,
}


def write_file(path, text):
    """Write `text` without newline translation, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def concatenate_inputs(data):
    return torch.cat([data.train.x, data.validation.x, data.test.x])

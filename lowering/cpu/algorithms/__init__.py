"""The convolution algorithms, one a file."""

from convoy.lowering.cpu.algorithms.depthwise import Depthwise
from convoy.lowering.cpu.algorithms.direct import Direct
from convoy.lowering.cpu.algorithms.im2col import Im2col
from convoy.lowering.cpu.algorithms.paired import Paired
from convoy.lowering.cpu.algorithms.transposed import Transposed
from convoy.lowering.cpu.algorithms.winograd import Winograd

BUILT_IN = (Direct, Depthwise, Im2col, Paired, Transposed, Winograd)

"""The layers that read a picture. Each function takes its (channels, height, width)."""

from torch import Tensor, nn

NATURE = [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)]  # width, kernel, stride and padding
NATURE_FITS = 36  # pixels in the shorter side
TINY = 256  # pixels, of which a picture has too few to shrink at once
PATCH = 4  # the side of the squares in which a picture is first read
MOST_CELLS = 36  # of the last map, which keeps the first fully connected layer small
RESIDUAL_WIDTHS, RESIDUAL_SIDE = (16, 32), 12


def light(shape: tuple[int, ...]) -> nn.Module:
    """Shrinks a picture at once. On 84×84, it does a seventh of the arithmetic of `nature`."""
    channels, height, width = shape
    if height * width <= TINY:
        return nature(shape)
    padding = PATCH // 2 if height % PATCH or width % PATCH else 0  # so that no edge is cut off
    plan = [(16, PATCH, PATCH, padding)]
    height, width = ((side + 2 * padding) // PATCH for side in (height, width))
    while height * width > MOST_CELLS:
        plan.append((32, 3, 2, 1))
        height, width = (height + 1) // 2, (width + 1) // 2
    return _layers(channels, plan)


def nature(shape: tuple[int, ...]) -> nn.Module:
    """The network of Mnih et al. 2015 where it fits. A smaller picture is read at its full size."""
    channels, *sides = shape
    if min(sides) >= NATURE_FITS:
        plan, side = NATURE.copy(), max(sides) // 8
    else:
        plan, side = [(16, 3, 1, 1)], max(sides)
    while side > 16:
        plan.append((min(64, 2 * plan[-1][0]), 3, 2, 1))
        side //= 2
    return _layers(channels, plan)


def residual(shape: tuple[int, ...]) -> nn.Module:
    """IMPALA's (Espeholt et al. 2018), with as many stages as make the picture small."""
    channels, side, layers = shape[0], max(shape[1:]), list[nn.Module]()
    while not layers or side > RESIDUAL_SIDE:
        width = RESIDUAL_WIDTHS[bool(layers)]
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [Block(width), Block(width)]
        channels, side = width, (side + 1) // 2
    return nn.Sequential(*layers, nn.ReLU())


BY_NAME = {"light": light, "nature": nature, "residual": residual}


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu_())


def _layers(channels: int, plan: list[tuple[int, int, int, int]]) -> nn.Module:
    layers: list[nn.Module] = []
    for width, kernel, stride, padding in plan:
        layers += [nn.Conv2d(channels, width, kernel, stride, padding), nn.ReLU(inplace=True)]
        channels = width
    return nn.Sequential(*layers)

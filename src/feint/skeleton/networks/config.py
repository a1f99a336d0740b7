"""The serializable configuration from which a skeleton network is built."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    PositiveFloat,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)
from torch import nn

from feint import limits
from feint.config import Config
from feint.errors import FeintError
from feint.runtime.rng import fork_seeded_rng
from feint.skeleton.domain import SkeletonDomain
from feint.skeleton.networks.adapter import BackboneAdapter
from feint.skeleton.networks.architecture import Architecture
from feint.skeleton.networks.backbone import Backbone, BackboneConfig, SkeletonNetwork
from feint.skeleton.networks.graph import Graph, make_published_graph
from feint.skeleton.networks.inspection import CheckpointInfo
from feint.skeleton.networks.spec import load_network_spec
from feint.skeleton.networks.streams import Stream, split_streams

SOURCE_VARIANTS = {"robustbenchhar": None, "official": "official", "pyskl": "pyskl", "mmaction2": "pyskl"}
NetworkName = Annotated[str, AfterValidator(str.lower)]


class NetworkConfig(Config):
    """A network's name and size, as stored in a model file under the metadata key `source`."""

    display_name = "network"

    network: NetworkName
    """The registered name of the network."""
    classes: int = Field(ge=2, le=limits.MAX_CLASSES)
    """The number of classes."""
    width: float = Field(default=1.0, gt=0, le=limits.MAX_WIDTH)
    """The multiplier on the number of channels."""
    stream: Stream = "joint"
    """The inputs, with one backbone each: joint, bone, joint-motion or bone-motion, joined by `+`; or `both`."""
    imported: bool = False
    """Whether to use the joint graph of the network's third-party checkpoints in place of the layout's."""
    stream_weights: tuple[PositiveFloat, ...] | None = None
    """The factor on each stream's logits; 1 for all if unset."""
    architecture: Architecture = Field(default_factory=Architecture)
    """The variant, depth and widths of an imported network."""

    @model_validator(mode="after")
    def _check_weight_count(self) -> Self:
        if self.stream_weights is not None and len(self.stream_weights) != len(self.streams):
            raise FeintError(f"Expected one weight for each of the streams {self.streams}, got {self.stream_weights}.")
        return self

    @model_serializer(mode="wrap")
    def _omit_defaults(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave out the fields that version 0.3.1 lacks at their defaults, since fingerprints hash the result."""
        is_default = {"stream_weights": not self.stream_weights, "architecture": self.architecture == Architecture()}
        return {name: value for name, value in serialize(self).items() if not is_default.get(name)}

    @classmethod
    def from_checkpoint(
        cls,
        network: str,
        info: CheckpointInfo,
        *,
        source: str,
        class_count: int,
        streams: Sequence[str] = ("joint",),
        stream_weights: Sequence[float] | None = None,
    ) -> Self:
        """Return the configuration into whose backbones `copy_weights` copies checkpoints.

        Call `build` with the domain of the network's own input, that is, of clips after its preprocessing. The
        domain's layout selects the graph and the bones, and its `auxiliary_count` marks a confidence channel.

        Args:
            network: The registered name of the network.
            info: The result of `inspect_checkpoint`, which must be equal for all streams.
            source: One of `info.sources`.
            class_count: `info.class_count`, or the data set's if that is None.
            streams: The input of each checkpoint, in order, from `STREAM_NAMES`.
            stream_weights: The factor on each checkpoint's logits; 1 for all if None.
        """
        return cls(
            network=network,
            classes=class_count,
            width=info.width,
            stream=list(streams),
            imported=True,
            stream_weights=stream_weights,
            architecture=info.architecture.replace(variant=SOURCE_VARIANTS[source]),
        )

    @property
    def streams(self) -> list[str]:
        """The input of each backbone."""
        return split_streams(self.stream)

    def build(self, domain: SkeletonDomain, seed: int = 0) -> SkeletonNetwork:
        """Build the network for the clips of `domain`, in training mode, with initial weights determined by `seed`.

        Raises:
            FeintError: If the network is not registered, or its spec does not build a module that returns logits.
        """
        spec = load_network_spec(self.network)
        if self.architecture.variant is not None:
            graph = make_published_graph(domain.layout)
        else:
            graph = spec.make_checkpoint_graph(domain.layout) if self.imported else Graph.from_layout(domain.layout)
        config = BackboneConfig(
            graph, domain.frames, domain.persons, self.classes, self.width, domain.shape[0], self.architecture
        )
        with fork_seeded_rng(seed, self.network, self.stream):
            backbones = [self._adapt_module(spec.build(config), config) for _ in self.streams]
        # The official networks subtract a confidence as they do a coordinate.
        averaged_count = 0 if self.architecture.variant == "official" else domain.auxiliary_count
        return SkeletonNetwork(backbones, config, self.streams, self.stream_weights, averaged_count)

    def _adapt_module(self, module: object, config: BackboneConfig) -> Backbone | BackboneAdapter:
        if not isinstance(module, nn.Module):
            raise FeintError(f"Network '{self.network}' must build a torch.nn.Module, got a {type(module).__name__}.")
        return module if isinstance(module, Backbone) else BackboneAdapter(module, config, self.network)

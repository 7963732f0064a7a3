"""The lines at the start of a run that name the policy's inputs, the privileged keys and the network."""

from lightning_rl.envs.observation_conversion import MAX_BOUNDED_RANGE
from lightning_rl.methods.base import Method
from lightning_rl.spaces import ImageField, Spaces, VectorField


def describe_policy(method: Method) -> list[str]:
    """Return the lines that describe the policy of `method`."""
    spaces = method.spaces
    inputs = [_describe_image(image, spaces) for image in spaces.images] + list(map(_describe_vector, spaces.vectors))
    lines = [
        f"Policy inputs: {', '.join(inputs)}; frame_stack={spaces.frame_stack}",
        f"Privileged: {', '.join(spaces.privileged_names) or 'none'}",
    ]
    if spaces.unused_names:
        lines[-1] += f"; unused: {', '.join(spaces.unused_names)}"
    network = "MLP"
    if spaces.images:
        network = (
            f"CNN (encoder={method.settings.encoder}){' and vector embedding' if spaces.vectors else ''}, then MLP"
        )
    parameter_count = sum(parameter.numel() for parameter in method.get_policy().parameters())
    return [*lines, f"Network: {network}, {parameter_count:,} parameters"]


def _describe_image(image: ImageField, spaces: Spaces) -> str:
    channel_count, height, width = image.frame_shape
    channels = "RGB" if image.channel_groups == (3,) else f"{channel_count} channel{'s' * (channel_count > 1)}"
    resizing = "" if (height, width) == spaces.image_shape else ", resized to {} x {}".format(*spaces.image_shape)
    notes = ""
    if image.channel_count == 4:
        reading, alternative = ("RGB with alpha or depth", "stacked") if image.is_rgba else ("stacked frames", "rgba")
        notes += f"; read as {reading}, which four_channel_images={alternative} overrides"
    if max(image.high) - min(image.low) > MAX_BOUNDED_RANGE:
        notes += "; scaled logarithmically, with less contrast than finite bounds give"
    return f"{image.name} ({height} x {width} image, {channels}, {image.dtype}{resizing}{notes})"


def _describe_vector(vector: VectorField) -> str:
    flattening = f", flattened from {list(vector.shape)}" if len(vector.shape) > 1 else ""
    return f"{vector.name} (vector of {vector.size}{flattening})"

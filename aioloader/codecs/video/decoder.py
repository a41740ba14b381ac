"""Packets to frames. A packet's number travels through the decoder in place of its time."""

from typing import Any

from aioloader.codecs.limits import MAX_PIXELS
from aioloader.codecs.video.container import damaged, library
from aioloader.codecs.video.index import Codec


def new_decoder(codec: Codec) -> Any:
    context = library().CodecContext.create(codec.name, "r")
    for name, value in codec.settings.items():
        setattr(context, name, value)
    return prepared(context)


def prepared(context: Any) -> Any:
    context.thread_count = 1
    # H.264 marks the frames that it has had to mend, and would also stop at what does no harm,
    # such as the start of an open GOP. Most other decoders tell of damage only in this way.
    strictness = {} if context.name == "h264" else {"err_detect": "crccheck+explode"}
    context.options = {"max_pixels": str(MAX_PIXELS), **strictness}
    return context


def decode_packet(context: Any, packet: Any, number: int) -> list[Any]:
    if packet.is_corrupt:
        raise damaged(f"packet {number} is incomplete")
    if packet.is_discard:  # its frame would go unchecked
        whole = library().Packet(packet.size)
        whole.update(packet)
        for side_data in packet.iter_sidedata():
            whole.set_sidedata(side_data)
        packet = whole
    packet.pts, packet.dts = number, None
    frames: list[Any] = context.decode(packet)
    return frames


def check_frame(frame: Any) -> None:
    if frame.is_corrupt:
        raise damaged(f"packet {frame.pts} can't be decoded in full")

"""Packets to frames. A packet's number travels through the decoder in place of its time."""

from typing import Any

from aioloader.codecs.limits import MAX_PIXELS
from aioloader.codecs.video.container import damaged, library
from aioloader.codecs.video.index import Codec

MOST_DELAY = 16
LARGEST_EMPTY_MPEG4 = 8
"""Bytes. Xvid and DivX write such a packet for a frame that they drop, or have packed elsewhere."""


def new_decoder(codec: Codec) -> Any:
    context = library().CodecContext.create(codec.name, "r")
    for name, value in codec.settings.items():
        setattr(context, name, value)
    return context


def prepared(context: Any, delay: int = 0) -> Any:
    """`delay` is how many frames it may have to hold back to put them in order."""
    context.thread_count = 1
    options = {"max_pixels": str(MAX_PIXELS)}
    if context.name == "h264":
        # A stream need not state its delay, and the decoder loses frames while it finds out.
        context.reorder_depth = min(delay, MOST_DELAY)
    else:
        # H.264 marks the frames that it has mended, and with this would also stop at what does no
        # harm, such as the start of an open GOP. Most other decoders have no other way to tell.
        options["err_detect"] = "crccheck+explode"
    context.options = options
    return context


def decode_packet(context: Any, packet: Any, number: int) -> list[Any]:
    if packet.is_corrupt:
        raise damaged(f"packet {number} is incomplete")
    if not packet.size:  # the decoder would take it for the end
        return []
    if packet.is_discard:  # its frame would go unchecked
        flagged, packet = packet, packet_of(packet)
        for side_data in flagged.iter_sidedata():
            packet.set_sidedata(side_data)
    packet.pts, packet.dts = number, None
    frames: list[Any] = context.decode(packet)
    return frames


def packet_of(data: bytes) -> Any:
    packet = library().Packet(len(view := memoryview(data)))
    packet.update(view)  # made from them, it would lack the padding that decoders read into
    return packet

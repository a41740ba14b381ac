"""Which addresses a list from strangers may make us connect to."""

import ipaddress

_IPV4_IN_IPV6 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_IPV6 = ipaddress.ip_network("2000::/3")
# Azure serves its machines' secrets from a public address. Older Pythons miss the other two.
_ALSO_PRIVATE = tuple(map(ipaddress.ip_network, ("168.63.129.16", "192.0.0.0/24", "2001::/23")))


def is_public(text: str) -> bool:
    """False for anything but a plainly written address: systems read "127.1" as 127.0.0.1."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    if isinstance(address, ipaddress.IPv6Address):
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(str(inner))
        if address in _IPV4_IN_IPV6:
            return is_public(str(ipaddress.IPv4Address(address.packed[-4:])))
        if address not in _GLOBAL_IPV6:
            return False
    reserved = address.is_multicast or any(address in network for network in _ALSO_PRIVATE)
    return address.is_global and not reserved


def is_numeric(host: str) -> bool:
    """Whether a client would take it for an address, and so never look it up."""
    return ":" in host or host.replace(".", "").isdigit()

"""Connects to the name server, and prints who getpeername and recvmmsg say that it is."""

import ctypes
import socket
import struct

MSG_WAITFORONE = 0x10000
QUERY = b"id\1\0\0\1\0\0\0\0\0\0\7granted\4test\0\0\1\0\1"
MMSGHDR = "PIPNPNi4xI4x"

client = socket.socket(type=socket.SOCK_DGRAM)
client.connect(("127.0.0.53", 53))
print(client.getpeername())

recvmmsg, address = ctypes.CDLL(None).recvmmsg, ctypes.addressof
name, data = ctypes.create_string_buffer(16), ctypes.create_string_buffer(512)
piece = ctypes.create_string_buffer(struct.pack("PN", address(data), 512))
header = struct.pack(MMSGHDR, address(name), 16, address(piece), 1, 0, 0, 0, 0)
# Either ends the wait for a second datagram.
for flags, timeout in (MSG_WAITFORONE, None), (0, ctypes.create_string_buffer(16)):
    client.send(QUERY)
    headers = ctypes.create_string_buffer(header * 2)
    count = recvmmsg(client.fileno(), headers, 2, flags, timeout)
    length = struct.unpack_from(MMSGHDR, headers)[-1]
    print(count, length, socket.inet_ntoa(name.raw[4:8]), int.from_bytes(name.raw[2:4], "big"))
print(recvmmsg(client.fileno(), headers, 2, socket.MSG_DONTWAIT, None))

"""Asks the name server twice, and prints what comes with each answer. The second has too little room."""

import socket

IP_PKTINFO, IP_RECVTTL = 8, 12
QUERY = b"id\1\0\0\1\0\0\0\0\0\0\7granted\4test\0\0\1\0\1"

client = socket.socket(type=socket.SOCK_DGRAM)
for option in IP_PKTINFO, IP_RECVTTL:
    client.setsockopt(socket.SOL_IP, option, 1)
for room, control_room in (512, 512), (20, 32):
    client.sendto(QUERY, ("127.0.0.53", 53))
    data, control, flags, sender = client.recvmsg(room, control_room)
    print(len(data), [(level, kind, len(value)) for level, kind, value in control], flags, sender)

"""Sends exactly the bytes that a test gives it."""

import http.client
import os
import socket
import ssl

KEY = os.environ.get("KEY")


def plain(port, address="127.0.0.1"):
    return socket.create_connection((address, port))


def secure(port, name="api.test", address="127.0.0.1"):
    context = ssl.create_default_context()
    # As Python does by itself from 3.13.
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context.wrap_socket(plain(port, address), server_hostname=name)


def head(line, *headers, host="api.test"):
    return "\r\n".join([f"{line} HTTP/1.1", f"Host: {host}", *headers, "", ""]).encode()


def ask(connection, request):
    connection.sendall(request)
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def status(connection, request):
    response = ask(connection, request)
    response.read()
    print(response.status, end=" ")


def websocket(connection, *headers):
    """Prints the server's two first messages, and then one that it echoes."""
    connection.sendall(head("GET /socket", "Connection: Upgrade", "Upgrade: websocket", *headers))
    stream = connection.makefile("rb")
    assert b" 101 " in stream.readline()
    while stream.readline() != b"\r\n":
        pass

    def message():
        kind, length = stream.read(2)
        return stream.read(length) + (b"" if kind & 0x80 else message())

    first = message(), message()
    connection.sendall(b"\x81\x04ping")
    print(b"|".join([*first, message()]).decode().replace(KEY or "\0", "PLACEHOLDER"))

import errno
import socket as net


def attempt(act, *arguments):
    """Prints what `act` gives, or the name of its error."""
    try:
        result = act(*arguments)
    except OSError as error:
        result = errno.errorcode.get(error.errno, error)
    print(result.decode() if isinstance(result, bytes) else result, end=" ")


def family_of(address):
    if isinstance(address, (str, bytes)):
        return net.AF_UNIX
    return net.AF_INET6 if ":" in address[0] else net.AF_INET


def stream(address):
    return net.socket(family_of(address))


def datagram(address):
    return net.socket(family_of(address), net.SOCK_DGRAM)


def fetch(address):
    with stream(address) as client:
        client.connect(address)
        return client.recv(100)


def serve(address):
    server = stream(address)
    server.bind(address)
    server.listen()
    return server


def visit(server, address=None):
    """Connects to one of this process's own servers."""
    address = address or server.getsockname()
    with stream(address) as client:
        client.connect(address)
        server.accept()[0].send(b"own")
        return client.recv(100)


def post(address):
    """Sends a datagram in each of three ways."""
    attempt(lambda: datagram(address).sendto(b"to", address))
    attempt(lambda: datagram(address).sendmsg([b"m", b"sg"], [], 0, address))
    client = datagram(address)
    attempt(lambda: client.connect(address) or client.send(b"sent"))

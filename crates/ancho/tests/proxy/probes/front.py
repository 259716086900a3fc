"""Takes TLS on port 3129, with the certificate in the given folder, for the proxy on port 3128."""

import asyncio
import ssl
import sys


async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


async def serve(reader, writer):
    from_proxy, to_proxy = await asyncio.open_connection("127.0.0.1", 3128)
    await asyncio.gather(copy(reader, to_proxy), copy(from_proxy, writer))


async def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{sys.argv[1]}/elsewhere/bundle.crt", f"{sys.argv[1]}/key.pem")
    await (await asyncio.start_server(serve, "203.0.113.3", 3129, ssl=context)).serve_forever()


asyncio.run(main())

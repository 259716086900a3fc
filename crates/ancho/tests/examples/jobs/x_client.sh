#!/bin/sh
# Draws a window, and reads its pixels back from the server.
export DISPLAY=":$PORT"
xlogo -geometry 100x100 &
trap 'kill $!' EXIT
colours() {
    xwd -silent -nobdrs -name xlogo 2>/dev/null | tail -c 40000 >pixels
    od -An -v -tx4 -w4 pixels | sort -u | wc -l
}
until [ "$(colours)" -ge 2 ]; do
    kill -0 $!
    sleep 0.1
done
echo "colours $(colours)"
cksum pixels

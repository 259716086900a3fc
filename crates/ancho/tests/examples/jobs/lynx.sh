#!/bin/sh
# Renders two pages.
lynx -dump "http://127.0.0.1:$PORT/" "http://127.0.0.1:$PORT/next.html"

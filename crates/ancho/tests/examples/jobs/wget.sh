#!/bin/sh
# Mirrors a site.
wget --quiet --recursive --no-host-directories "http://127.0.0.1:$PORT/"
stat --format '%n %s %Y' ./*.html
cat next.html

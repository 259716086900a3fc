#!/bin/sh
# Converts a document to PDF.
export DBUS_SYSTEM_BUS_ADDRESS=disabled: DBUS_SESSION_BUS_ADDRESS=disabled: SAL_DISABLE_CUPS=1
printf '%s\n' '{\rtf1 {\b Converted words}\par And a second paragraph.}' >letter.rtf
soffice --headless --convert-to pdf letter.rtf >&2
gs -q -sDEVICE=txtwrite -o - letter.pdf

#!/bin/sh
# Runs a print server, adds a printer that is a file, and prints to it through a filter.
mkdir etc spool cache state tmp
cat >etc/cupsd.conf <<END
Listen 127.0.0.1:$PORT
ServerName localhost
Browsing No
DefaultAuthType None
<Policy default>
<Limit All>
Order deny,allow
</Limit>
</Policy>
END
cat >etc/cups-files.conf <<END
ServerRoot $PWD/etc
RequestRoot $PWD/spool
CacheDir $PWD/cache
StateDir $PWD/state
TempDir $PWD/tmp
AccessLog $PWD/access.log
ErrorLog $PWD/error.log
PageLog $PWD/page.log
Printcap $PWD/printcap
FileDevice Yes
END
export CUPS_SERVER="127.0.0.1:$PORT" DBUS_SYSTEM_BUS_ADDRESS=disabled:
/usr/sbin/cupsd -f -c "$PWD/etc/cupsd.conf" -s "$PWD/etc/cups-files.conf" &
trap 'kill $!; wait; cat error.log >&2' EXIT
until lpstat -r | grep -q 'is running'; do
    kill -0 $!
    sleep 0.1
done
cat >capitals <<'END'
#!/bin/sh
tr a-z A-Z <"$6"
END
chmod 755 capitals
cat >etc/plain.ppd <<END
*PPD-Adobe: "4.3"
*FormatVersion: "4.3"
*NickName: "Plain"
*cupsFilter: "text/plain 0 $PWD/capitals"
END
/usr/sbin/lpadmin -p paper -E -v "file://$PWD/paper" -P etc/plain.ppd
echo 'printed words' | lp -d paper -o document-format=text/plain
until [ -z "$(lpstat -o)" ]; do sleep 0.1; done
cat paper

#!/bin/sh
# Logs in with a key, sends a file and fetches it again.
echo 'there and back' >sent
printf '%s\n' 'put sent copy' 'get copy received' |
    sftp -b - -F none -P "$PORT" -i ../keys/user -o IdentitiesOnly=yes -o HostKeyAlias=box \
        -o UserKnownHostsFile=../keys/known 127.0.0.1
cat received

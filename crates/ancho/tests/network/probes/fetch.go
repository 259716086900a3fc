// Prints the page at each host, or "refused".
package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
)

func main() {
	for _, host := range os.Args[1:] {
		connection, err := net.Dial("tcp", host+":80")
		if err != nil {
			fmt.Println("refused")
			continue
		}
		fmt.Fprint(connection, "GET / HTTP/1.0\r\nHost: ", host, "\r\n\r\n")
		response, _ := io.ReadAll(connection)
		_, body, _ := bytes.Cut(response, []byte("\r\n\r\n"))
		os.Stdout.Write(body)
	}
}

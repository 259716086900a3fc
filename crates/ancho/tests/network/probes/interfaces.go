// Prints each address with its interface.
package main

import (
	"fmt"
	"net"
)

func main() {
	interfaces, _ := net.Interfaces()
	for _, each := range interfaces {
		addresses, _ := each.Addrs()
		for _, address := range addresses {
			fmt.Println(each.Name, address, each.Flags&net.FlagLoopback != 0)
		}
	}
}

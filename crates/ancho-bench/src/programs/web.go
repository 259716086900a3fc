// An HTTPS server and its clients.
//
//	web serve PORT               with cert.pem and key.pem
//	web download URL MEGABYTES
//	web requests URL COUNT       one after another, on one connection
//	web events URL COUNT         a stream, each event of which says when it was sent
//	web connections URL COUNT    each with one request, and all held open
//
// A client's last line on standard error is its time in seconds. With HOLD set, it then waits
// for a line, and goes on to the next count.
package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func serve(port string) {
	megabyte := make([]byte, 1_000_000)
	http.HandleFunc("/download/{count}", func(w http.ResponseWriter, r *http.Request) {
		count := must(strconv.Atoi(r.PathValue("count")))
		w.Header().Set("Content-Length", strconv.Itoa(count*len(megabyte)))
		for range count {
			w.Write(megabyte)
		}
	})
	http.HandleFunc("/events/{count}", func(w http.ResponseWriter, r *http.Request) {
		for range must(strconv.Atoi(r.PathValue("count"))) {
			time.Sleep(time.Millisecond)
			fmt.Fprintln(w, time.Now().UnixNano())
			w.(http.Flusher).Flush()
		}
	})
	listener := must(net.Listen("tcp", "127.0.0.1:"+port))
	fmt.Println("ready")
	panic(http.ServeTLS(listener, nil, "cert.pem", "key.pem"))
}

var clients []*http.Client

// An HTTP/1.1 client with a connection of its own, which stays open.
func newClient() *http.Client {
	clients = append(clients, &http.Client{Transport: &http.Transport{DisableCompression: true, DialContext: new(net.Dialer).DialContext}})
	return clients[len(clients)-1]
}

func get(client *http.Client, url string) io.ReadCloser {
	request := must(http.NewRequest("GET", url, nil))
	request.Header.Set("Authorization", "Bearer "+os.Getenv("KEY"))
	response := must(client.Do(request))
	if response.StatusCode != 200 {
		panic(response.Status)
	}
	return response.Body
}

func fetch(client *http.Client, url string, megabytes int) int64 {
	return must(io.Copy(io.Discard, get(client, fmt.Sprint(url, "/download/", megabytes))))
}

// Returns how much was done, and the time that it took: in all for a download, or else for each.
func measure(job, url string, count int) (done int64, took time.Duration) {
	client := newClient()
	fetch(client, url, 0)
	start := time.Now()
	switch job {
	case "download":
		done = fetch(client, url, count)
		return done, time.Since(start)
	case "events":
		for lines := bufio.NewScanner(get(client, fmt.Sprint(url, "/events/", count))); lines.Scan(); done++ {
			took += time.Since(time.Unix(0, must(strconv.ParseInt(lines.Text(), 10, 64))))
		}
		return done, took / time.Duration(count)
	}
	for ; done < int64(count); done++ {
		if job == "connections" {
			client = newClient()
		}
		fetch(client, url, 0)
	}
	return done, time.Since(start) / time.Duration(count)
}

func main() {
	if os.Args[1] == "serve" {
		serve(os.Args[2])
	}
	for _, count := range os.Args[3:] {
		done, took := measure(os.Args[1], os.Args[2], must(strconv.Atoi(count)))
		fmt.Println(done)
		fmt.Fprintln(os.Stderr, took.Seconds())
		if os.Getenv("HOLD") != "" {
			fmt.Scanln()
		}
	}
}

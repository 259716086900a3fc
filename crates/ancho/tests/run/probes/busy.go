// Makes calls that name a path from many goroutines, while the runtime preempts them by signal.
// A call that was done twice fails with EEXIST or ENOENT. Prints the CPU count.
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func work(name string) {
	for round := 0; round < 100; round++ {
		must(os.Mkdir(name, 0o755))
		file, err := os.OpenFile(name+"/a", os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
		must(err)
		must(file.Close())
		must(os.Rename(name+"/a", name+"/b"))
		must(os.Chmod(name+"/b", 0o600))
		must(os.Remove(name + "/b"))
		must(os.Remove(name))
	}
}

func main() {
	go func() {
		for {
			runtime.GC()
		}
	}()
	var workers sync.WaitGroup
	for worker := 0; worker < 8; worker++ {
		workers.Add(1)
		go func(name string) {
			defer workers.Done()
			work(name)
		}(fmt.Sprint("folder", worker))
	}
	workers.Wait()
	fmt.Println(runtime.NumCPU())
}

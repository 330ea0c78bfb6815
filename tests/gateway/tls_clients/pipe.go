// Joins standard input and output to a TLS 1.3 connection of Go's own: pipe ADDRESS AUTHORITY.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"os"
)

func main() {
	authority, err := os.ReadFile(os.Args[2])
	check(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	connection, err := tls.Dial("tcp", os.Args[1], &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13})
	check(err)
	go func() {
		_, err := io.Copy(connection, os.Stdin)
		check(err)
	}()
	_, err = io.Copy(os.Stdout, connection)
	check(err)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Prints certificate chains as lines of JSON, each with what crypto/x509 says of it.
//
// Every trait in traits.go is given to every place in a chain.
package main

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"log"
	"maps"
	"math/big"
	"os"
	"slices"
	"time"
)

const serverName = "api.cluster.test"

// A draft is a certificate before it is signed.
type draft struct {
	x509.Certificate
	key crypto.Signer
	// Signs it, in place of its issuer's key.
	forger crypto.Signer
	// Changes what is signed, for that which CreateCertificate refuses to write.
	rewrite func(signed *toBeSigned)
}

// A place is a chain's length, and two positions in it that count from the root.
type place struct{ length, changed, trusted int }

var places = map[string]place{
	"root":                 {3, 0, 0},
	"intermediate":         {3, 1, 0},
	"leaf":                 {3, 2, 0},
	"trusted intermediate": {3, 1, 1},
	"trusted leaf":         {3, 2, 2},
	"self-signed":          {1, 0, 0},
}

type verdict struct {
	Trait string `json:"trait"`
	Place string `json:"place"`
	// What the server sends, its key, and what the client trusts, in PEM.
	Chain   string `json:"chain"`
	Key     string `json:"key"`
	Trusted string `json:"trusted"`
	// Empty if Go takes the chain.
	Refusal string `json:"refusal"`
}

func main() {
	output := json.NewEncoder(os.Stdout)
	for _, trait := range slices.Sorted(maps.Keys(traits)) {
		for _, name := range slices.Sorted(maps.Keys(places)) {
			one := build(traits[trait], places[name])
			one.Trait, one.Place = trait, name
			if err := output.Encode(one); err != nil {
				log.Fatal(err)
			}
		}
	}
}

func build(change trait, at place) verdict {
	drafts := make([]*draft, at.length)
	for i := range drafts {
		drafts[i] = plain(i, i == at.length-1)
	}
	change(drafts[at.changed], drafts)

	var issued [][]byte
	for i, subject := range drafts {
		issued = append(issued, sign(subject, drafts[max(i-1, 0)]))
	}
	sent := slices.Clone(issued[min(1, at.length-1):])
	slices.Reverse(sent)
	result := verdict{
		Key:     encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(drafts[at.length-1].key))),
		Trusted: encode("CERTIFICATE", issued[at.trusted]),
	}
	for _, der := range sent {
		result.Chain += encode("CERTIFICATE", der)
	}
	if err := verify(sent, result.Trusted); err != nil {
		result.Refusal = err.Error()
	}
	return result
}

// verify does what crypto/tls does with a server's certificates.
func verify(sent [][]byte, trusted string) error {
	options := x509.VerifyOptions{DNSName: serverName, Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM([]byte(trusted))
	for _, der := range sent[1:] {
		intermediate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		options.Intermediates.AddCert(intermediate)
	}
	leaf, err := x509.ParseCertificate(sent[0])
	if err == nil {
		_, err = leaf.Verify(options)
	}
	return err
}

func plain(depth int, isLeaf bool) *draft {
	one := &draft{key: newKey(elliptic.P256())}
	one.SerialNumber = big.NewInt(int64(depth + 1))
	one.Subject = pkix.Name{CommonName: []string{"first", "second", "third"}[depth]}
	one.NotBefore, one.NotAfter = time.Now().AddDate(0, 0, -2), time.Now().AddDate(0, 0, 2)
	one.BasicConstraintsValid, one.IsCA, one.MaxPathLen = true, !isLeaf, -1
	if isLeaf {
		one.DNSNames = []string{serverName}
	}
	return one
}

func newKey(curve elliptic.Curve) crypto.Signer {
	return must(ecdsa.GenerateKey(curve, rand.Reader))
}

func encode(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

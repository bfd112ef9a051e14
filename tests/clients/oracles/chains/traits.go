package main

import (
	"crypto"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"
	"math/big"
	"net"
	"net/url"
	"time"
)

// A trait changes one certificate, and perhaps the rest of its chain, which begins with the root.
type trait func(it *draft, chain []*draft)

// The last numbers of the extensions under 2.5.29.
const (
	subjectKeyID      = 14
	keyUsage          = 15
	subjectAltName    = 17
	issuerAltName     = 18
	basicConstraints  = 19
	nameConstraints   = 30
	crlPoints         = 31
	policies          = 32
	policyMappings    = 33
	authorityKeyID    = 35
	policyConstraints = 36
	extendedKeyUsage  = 37
	inhibitAnyPolicy  = 54
	unassigned        = 99
)

// Pieces of DER, in hex.
const (
	null           = "0500"
	onePolicy      = "3007" + "3005" + "06032a0304"
	otherPolicy    = "3007" + "3005" + "06032a0305"
	anyPolicy      = "3008" + "3006" + "0604551d2000"
	oneToOther     = "300c" + "300a" + "06032a0304" + "06032a0305"
	oneToAny       = "300d" + "300b" + "06032a0304" + "0604551d2000"
	policyRequired = "3003" + "800100"
	onlyAnID       = "3009" + "a007" + "3005" + "88032a0304"
)

var (
	rsa1024 = must(rsa.GenerateKey(rand.Reader, 1024))
	rsa2048 = must(rsa.GenerateKey(rand.Reader, 2048))
)

var traits = map[string]trait{
	"nothing special": all(),

	"expired":          one(func(it *draft) { it.NotAfter = time.Now().AddDate(0, 0, -1) }),
	"not valid yet":    one(func(it *draft) { it.NotBefore = time.Now().AddDate(0, 0, 1) }),
	"valid until 9999": one(func(it *draft) { it.NotAfter = time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC) }),
	"forged":           one(func(it *draft) { it.forger = newKey(elliptic.P256()) }),

	"CA:TRUE":              one(func(it *draft) { it.IsCA = true }),
	"CA:FALSE":             one(func(it *draft) { it.IsCA = false }),
	"no basic constraints": one(func(it *draft) { it.BasicConstraintsValid = false }),
	"path length 0":        pathLength(0),
	"path length 1":        pathLength(1),
	"may sign":             one(func(it *draft) { it.KeyUsage = x509.KeyUsageCertSign }),
	"may not sign":         one(func(it *draft) { it.KeyUsage = x509.KeyUsageDigitalSignature }),
	"for servers":          purpose(x509.ExtKeyUsageServerAuth),
	"for clients":          purpose(x509.ExtKeyUsageClientAuth),
	"for anything":         purpose(x509.ExtKeyUsageAny),
	"for something else":   extension(extendedKeyUsage, false, "3005"+"06032a0304"),

	"no name":              named(),
	"another name":         named("other.test"),
	"name in capitals":     named("API.Cluster.Test"),
	"wildcard":             named("*.cluster.test"),
	"wildcard too high":    named("*.test"),
	"partial wildcard":     named("a*.cluster.test"),
	"underscore in a name": named("a_b.test", serverName),
	"common name only":     all(named(), one(func(it *draft) { it.Subject.CommonName = serverName })),
	"a URI too":            one(func(it *draft) { it.URIs = []*url.URL{{Scheme: "spiffe", Host: "cluster.test"}} }),
	"a malformed address":  alsoNamed(7, "\x01\x02\x03"),
	"a malformed URI":      alsoNamed(6, "https://a..test/"),
	"a name beyond ASCII":  alsoNamed(2, "é.test"),

	"permits its domain":      one(func(it *draft) { it.PermittedDNSDomains = []string{"cluster.test"} }),
	"permits its subdomains":  one(func(it *draft) { it.PermittedDNSDomains = []string{".cluster.test"} }),
	"permits another domain":  one(func(it *draft) { it.PermittedDNSDomains = []string{"other.test"} }),
	"excludes its domain":     one(func(it *draft) { it.ExcludedDNSDomains = []string{"CLUSTER.test"} }),
	"excludes every domain":   one(func(it *draft) { it.ExcludedDNSDomains = []string{""} }),
	"excludes another domain": one(func(it *draft) { it.ExcludedDNSDomains = []string{"other.test"} }),
	"excludes part of a wildcard": func(it *draft, chain []*draft) {
		it.ExcludedDNSDomains, last(chain).DNSNames = []string{"x.cluster.test"}, []string{"*.cluster.test"}
	},
	"excludes a second name": func(it *draft, chain []*draft) {
		it.ExcludedDNSDomains, last(chain).DNSNames = []string{"other.test"}, []string{serverName, "other.test"}
	},
	"permits its address":     addresses("10.0.0.0/8"),
	"permits other addresses": addresses("192.0.2.0/24"),
	"permits its mailbox": func(it *draft, chain []*draft) {
		it.PermittedEmailAddresses, last(chain).EmailAddresses = []string{"cluster.test"}, []string{"a@cluster.test"}
	},
	"permits a malformed domain":  one(func(it *draft) { it.PermittedDNSDomains = []string{"cluster.test", "a..test"} }),
	"permits a malformed mailbox": one(func(it *draft) { it.PermittedEmailAddresses = []string{"@cluster.test"} }),
	"permits an address as a URI": one(func(it *draft) { it.PermittedURIDomains = []string{"10.0.0.1"} }),
	"excludes its mailbox": func(it *draft, chain []*draft) {
		it.ExcludedEmailAddresses, last(chain).EmailAddresses = []string{"cluster.test"}, []string{"a@cluster.test"}
	},
	"excludes its URI": func(it *draft, chain []*draft) {
		it.ExcludedURIDomains, last(chain).URIs = []string{"cluster.test"}, []*url.URL{{Scheme: "spiffe", Host: "cluster.test"}}
	},
	"constrains an unknown kind of name":            extension(nameConstraints, false, onlyAnID),
	"critically constrains an unknown kind of name": extension(nameConstraints, true, onlyAnID),
	"constrains nothing":                            extension(nameConstraints, false, "3000"),
	"a mask with a gap":                             extension(nameConstraints, false, "300e"+"a10c"+"300a"+"8708"+"0a000000ff00ff00"),

	"a policy":                     extension(policies, false, onePolicy),
	"critical policies":            extension(policies, true, onePolicy),
	"requires a policy":            extension(policyConstraints, false, policyRequired),
	"requires a shared policy":     all(extension(policyConstraints, false, policyRequired), everywhere(extension(policies, false, onePolicy))),
	"requires one of two policies": all(extension(policyConstraints, false, policyRequired), everywhere(extension(policies, false, onePolicy)), extension(policies, false, otherPolicy)),
	"requires a policy it maps":    all(extension(policyConstraints, false, policyRequired), everywhere(extension(policies, false, onePolicy)), extension(policyMappings, false, oneToOther)),
	"requires anyPolicy":           all(extension(policyConstraints, false, policyRequired), everywhere(extension(policies, false, anyPolicy))),
	"maps a policy":                all(extension(policies, false, onePolicy), extension(policyMappings, false, oneToOther)),
	"maps to anyPolicy":            all(extension(policies, false, onePolicy), extension(policyMappings, false, oneToAny)),
	"inhibits anyPolicy":           extension(inhibitAnyPolicy, false, "020100"),

	"an unknown extension":          extension(unassigned, false, null),
	"an unknown critical extension": extension(unassigned, true, null),
	"a critical issuer's name":      extension(issuerAltName, true, "3003"+"820161"),
	"a critical subject key ID":     extension(subjectKeyID, true, "040101"),
	"a critical authority key ID":   extension(authorityKeyID, true, "3003"+"800101"),
	"malformed key usage":           extension(keyUsage, false, null),
	"malformed basic constraints":   extension(basicConstraints, false, null),
	"malformed extended key usage":  extension(extendedKeyUsage, false, null),
	"malformed CRL points":          extension(crlPoints, false, null),
	"malformed policies":            extension(policies, false, null),
	"malformed policy constraints":  extension(policyConstraints, false, null),
	"malformed subject key ID":      extension(subjectKeyID, false, null),
	"malformed issuer's name":       extension(issuerAltName, false, null),
	"an extension twice": rewritten(func(it *toBeSigned) {
		twice := pkix.Extension{Id: asn1.ObjectIdentifier{1, 2, 3}, Value: []byte{5, 0}}
		it.Extensions = append(it.Extensions, twice, twice)
	}),

	"version 1":                rewritten(func(it *toBeSigned) { it.Version, it.Extensions = 0, nil }),
	"a negative serial number": rewritten(func(it *toBeSigned) { it.Serial = big.NewInt(-1) }),
	"serial number 0":          rewritten(func(it *toBeSigned) { it.Serial = big.NewInt(0) }),
	"a long serial number":     rewritten(func(it *toBeSigned) { it.Serial = new(big.Int).Lsh(big.NewInt(1), 200) }),
	"a subject in UTF-8":       subject(asn1.TagUTF8String, "é"),
	"a subject in T.61":        subject(asn1.TagT61String, "\xe9"),
	"a subject in bad UTF-8":   subject(asn1.TagUTF8String, "\xe9"),
	"an unprintable subject":   subject(asn1.TagPrintableString, "a_b@c"),

	"P-384":    keyed(newKey(elliptic.P384())),
	"P-521":    keyed(newKey(elliptic.P521())),
	"Ed25519":  keyed(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))),
	"RSA":      keyed(rsa2048),
	"RSA-PSS":  all(everywhere(keyed(rsa2048)), signedWith(x509.SHA256WithRSAPSS)),
	"RSA-1024": forCAs(keyed(rsa1024)),
	"SHA-512":  signedWith(x509.ECDSAWithSHA512),
	"SHA-1":    signedWith(x509.ECDSAWithSHA1),
}

func last(chain []*draft) *draft { return chain[len(chain)-1] }

func one(change func(*draft)) trait {
	return func(it *draft, _ []*draft) { change(it) }
}

func all(parts ...trait) trait {
	return func(it *draft, chain []*draft) {
		for _, part := range parts {
			part(it, chain)
		}
	}
}

func everywhere(change trait) trait {
	return func(_ *draft, chain []*draft) {
		for _, it := range chain {
			change(it, chain)
		}
	}
}

// forCAs is for what a leaf cannot have, or the test's server cannot serve.
func forCAs(change trait) trait {
	return func(it *draft, chain []*draft) {
		if it.IsCA {
			change(it, chain)
		}
	}
}

func pathLength(limit int) trait {
	return forCAs(one(func(it *draft) { it.MaxPathLen, it.MaxPathLenZero = limit, limit == 0 }))
}

func purpose(usage x509.ExtKeyUsage) trait {
	return one(func(it *draft) { it.ExtKeyUsage = []x509.ExtKeyUsage{usage} })
}

func named(names ...string) trait {
	return one(func(it *draft) { it.DNSNames = names })
}

func alsoNamed(tag int, name string) trait {
	return extension(subjectAltName, false, hex.EncodeToString(must(asn1.Marshal([]asn1.RawValue{
		{Class: asn1.ClassContextSpecific, Tag: 2, Bytes: []byte(serverName)},
		{Class: asn1.ClassContextSpecific, Tag: tag, Bytes: []byte(name)},
	}))))
}

func addresses(permitted string) trait {
	return func(it *draft, chain []*draft) {
		_, network, err := net.ParseCIDR(permitted)
		it.PermittedIPRanges, last(chain).IPAddresses = []*net.IPNet{must(network, err)}, []net.IP{{10, 0, 0, 1}}
	}
}

// extension takes the place of any other with its number.
func extension(number int, critical bool, value string) trait {
	added := pkix.Extension{Id: asn1.ObjectIdentifier{2, 5, 29, number}, Critical: critical, Value: must(hex.DecodeString(value))}
	return one(func(it *draft) {
		kept := []pkix.Extension{added}
		for _, other := range it.ExtraExtensions {
			if !other.Id.Equal(added.Id) {
				kept = append(kept, other)
			}
		}
		it.ExtraExtensions = kept
	})
}

func rewritten(change func(*toBeSigned)) trait {
	return one(func(it *draft) { it.rewrite = change })
}

func subject(tag int, text string) trait {
	commonName := pkix.AttributeTypeAndValue{Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: asn1.RawValue{Tag: tag, Bytes: []byte(text)}}
	return one(func(it *draft) { it.RawSubject = must(asn1.Marshal(pkix.RDNSequence{{commonName}})) })
}

func keyed(key crypto.Signer) trait {
	return one(func(it *draft) { it.key = key })
}

func signedWith(algorithm x509.SignatureAlgorithm) trait {
	return one(func(it *draft) { it.SignatureAlgorithm = algorithm })
}

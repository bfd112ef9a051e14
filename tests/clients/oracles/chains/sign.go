package main

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"math/big"
)

// RFC 5280's Certificate.
type certificate struct {
	Signed    toBeSigned
	Algorithm asn1.RawValue
	Signature asn1.BitString
}

type toBeSigned struct {
	Version                                         int `asn1:"optional,explicit,default:0,tag:0"`
	Serial                                          *big.Int
	Algorithm, Issuer, Validity, Subject, PublicKey asn1.RawValue
	Extensions                                      []pkix.Extension `asn1:"omitempty,optional,explicit,tag:3"`
}

func sign(subject, issuer *draft) []byte {
	key := issuer.key
	if subject.forger != nil {
		key = subject.forger
	}
	der := must(x509.CreateCertificate(rand.Reader, &subject.Certificate, &issuer.Certificate, subject.key.Public(), key))
	if subject.rewrite == nil {
		return der
	}
	var whole certificate
	must(asn1.Unmarshal(der, &whole))
	subject.rewrite(&whole.Signed)
	digest := sha256.Sum256(must(asn1.Marshal(whole.Signed)))
	signature := must(key.Sign(rand.Reader, digest[:], crypto.SHA256))
	whole.Signature = asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}
	return must(asn1.Marshal(whole))
}

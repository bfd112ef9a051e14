// A controller-runtime program that knows nothing of nsmux: it keeps the default, cluster-wide cache.
//
//	controller reconcile LEASE_NAMESPACE IDENTITY
//	controller read-your-writes NAMESPACE WRITES
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"

	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

func main() {
	ctrl.SetLogger(klog.Background())
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	ctx := ctrl.SetupSignalHandler()
	options := ctrl.Options{Metrics: server.Options{BindAddress: "0"}}
	switch {
	case len(args) == 3 && args[0] == "reconcile":
		return reconcileWidgets(ctx, options, args[1], args[2])
	case len(args) == 3 && args[0] == "read-your-writes":
		writes, err := strconv.Atoi(args[2])
		if err != nil {
			return err
		}
		return readYourWrites(ctx, options, args[1], writes)
	default:
		return fmt.Errorf("unknown arguments %q", args)
	}
}

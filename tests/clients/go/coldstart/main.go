// Command coldstart syncs a controller-runtime cache of ConfigMaps, prints their number and exits.
// With namespaces as arguments it uses the multi-namespace cache, else the cluster-wide one.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
)

func main() {
	count, err := syncAndCount(context.Background(), os.Args[1:])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(count)
}

func syncAndCount(ctx context.Context, namespaces []string) (int, error) {
	cluster, err := config.GetConfig()
	if err != nil {
		return 0, err
	}
	// Client-side throttling would be all that was measured.
	cluster.QPS = -1

	options := cache.Options{}
	if len(namespaces) > 0 {
		options.DefaultNamespaces = map[string]cache.Config{}
		for _, namespace := range namespaces {
			options.DefaultNamespaces[namespace] = cache.Config{}
		}
	}
	informers, err := cache.New(cluster, options)
	if err != nil {
		return 0, err
	}
	if _, err := informers.GetInformer(ctx, &corev1.ConfigMap{}); err != nil {
		return 0, err
	}
	go func() { log.Fatal(informers.Start(ctx)) }()
	informers.WaitForCacheSync(ctx)

	var all corev1.ConfigMapList
	err = informers.List(ctx, &all, client.UnsafeDisableDeepCopy)
	return len(all.Items), err
}

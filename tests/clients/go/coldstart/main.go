// Command coldstart syncs a controller-runtime cache, prints the number of its ConfigMaps and exits.
// With namespaces as arguments it uses the multi-namespace cache, else the cluster-wide one.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
)

func main() {
	group := flag.String("group", "", "the group of -kinds")
	kinds := flag.String("kinds", "", "kinds of version v1 to sync in place of ConfigMaps, with commas between them")
	flag.Parse()

	var custom []schema.GroupVersionKind
	for kind := range strings.FieldsFuncSeq(*kinds, func(r rune) bool { return r == ',' }) {
		custom = append(custom, schema.GroupVersionKind{Group: *group, Version: "v1", Kind: kind})
	}
	count, err := syncAndCount(context.Background(), custom, flag.Args())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(count)
}

// syncAndCount counts only ConfigMaps.
func syncAndCount(ctx context.Context, custom []schema.GroupVersionKind, namespaces []string) (int, error) {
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
	var objects []client.Object
	for _, kind := range custom {
		object := &unstructured.Unstructured{}
		object.SetGroupVersionKind(kind)
		objects = append(objects, object)
	}
	if len(custom) == 0 {
		objects = append(objects, &corev1.ConfigMap{})
	}
	for _, object := range objects {
		if _, err := informers.GetInformer(ctx, object); err != nil {
			return 0, err
		}
	}
	go func() { log.Fatal(informers.Start(ctx)) }()
	informers.WaitForCacheSync(ctx)
	if len(custom) > 0 {
		return 0, nil
	}

	var all corev1.ConfigMapList
	err = informers.List(ctx, &all, client.UnsafeDisableDeepCopy)
	return len(all.Items), err
}

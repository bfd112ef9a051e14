package main

import (
	"context"
	"fmt"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// readYourWrites updates a ConfigMap again and again, reads it back from the cache after each
// write, and prints how often the cache was behind.
func readYourWrites(ctx context.Context, options ctrl.Options, namespace string, writes int) error {
	options.Client.Cache = &client.CacheOptions{EnableReadYourWritesConsistency: new(true)}
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	err = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		stale, err := countStaleReads(ctx, mgr.GetClient(), namespace, writes)
		if err != nil {
			return err
		}
		fmt.Printf("%d stale reads in %d writes\n", stale, writes)
		stop()
		return nil
	}))
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func countStaleReads(ctx context.Context, c client.Client, namespace string, writes int) (int, error) {
	written := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "counter-"}}
	if err := c.Create(ctx, written); err != nil {
		return 0, err
	}
	stale := 0
	for count := range writes {
		written.Data = map[string]string{"count": strconv.Itoa(count)}
		if err := c.Update(ctx, written); err != nil {
			return 0, err
		}
		read := &corev1.ConfigMap{}
		if err := c.Get(ctx, client.ObjectKeyFromObject(written), read); client.IgnoreNotFound(err) != nil {
			return 0, err
		}
		if read.ResourceVersion != written.ResourceVersion {
			stale++
		}
	}
	return stale, nil
}

package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
)

// reconciler gives each Widget a ConfigMap of the same name. It holds the Widget's message, the
// "color" label of the Secret of that name, and the identity of the replica that wrote it.
type reconciler struct {
	client.Client
	identity string
}

func reconcileWidgets(ctx context.Context, options ctrl.Options, leaseNamespace, identity string) error {
	options.Client.Cache = &client.CacheOptions{Unstructured: true}
	options.LeaderElection = true
	options.LeaderElectionID = "widgets"
	options.LeaderElectionNamespace = leaseNamespace
	options.LeaderElectionReleaseOnCancel = true
	// A busy machine must not cost the leader its lease, and a released one should pass on quickly.
	options.LeaseDuration = new(5 * time.Minute)
	options.RenewDeadline = new(4 * time.Minute)
	options.RetryPeriod = new(500 * time.Millisecond)
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	if err != nil {
		return err
	}
	err = ctrl.NewControllerManagedBy(manager).
		For(newWidget()).
		Owns(&corev1.ConfigMap{}).
		Watches(&corev1.Secret{}, &handler.EnqueueRequestForObject{}, builder.OnlyMetadata).
		Complete(reconciler{manager.GetClient(), identity})
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

func newWidget() *unstructured.Unstructured {
	widget := &unstructured.Unstructured{}
	widget.SetAPIVersion("clients.nsmux.test/v1")
	widget.SetKind("Widget")
	return widget
}

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	widget := newWidget()
	if err := r.Get(ctx, request.NamespacedName, widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	message, _, err := unstructured.NestedString(widget.Object, "spec", "message")
	if err != nil {
		return ctrl.Result{}, err
	}
	secret := &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}}
	if err := r.Get(ctx, request.NamespacedName, secret); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Name: request.Name}}
	_, err = ctrl.CreateOrUpdate(ctx, r, child, func() error {
		child.Data = map[string]string{"message": message, "color": secret.Labels["color"], "by": r.identity}
		return ctrl.SetControllerReference(widget, child, r.Scheme())
	})
	return ctrl.Result{}, err
}

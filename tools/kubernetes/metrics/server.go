// Package metrics serves a node's metrics to those whom the cluster's RBAC lets read /metrics. They
// name every namespace's pods.
package metrics

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/flowcontrol"

	"freeflow/kubernetes/cluster"
)

const (
	path             = "/metrics"
	verdictLife      = time.Minute
	verdictsKept     = 256
	reviewsPerSecond = 5
	requestTimeout   = 10 * time.Second
)

type server struct {
	client   *cluster.Client
	page     func() []byte
	verdicts *cache.LRUExpireCache
	limiter  flowcontrol.RateLimiter
}

// Serve returns when the context ends. Its certificate is self-signed, as the kubelet's is.
func Serve(ctx context.Context, address string, client *cluster.Client, page func() []byte) error {
	certificatePEM, keyPEM, err := cert.GenerateSelfSignedCertKey(cluster.Name, nil, nil)
	if err != nil {
		return err
	}
	certificate, err := tls.X509KeyPair(certificatePEM, keyPEM)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("GET "+path, &server{client, page, cache.NewLRUExpireCache(verdictsKept),
		flowcontrol.NewTokenBucketRateLimiter(reviewsPerSecond, 4*reviewsPerSecond)})
	listener := &http.Server{
		Addr: address, Handler: routes, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}},
		ReadTimeout: requestTimeout, WriteTimeout: 3 * requestTimeout, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
	}
	context.AfterFunc(ctx, func() { listener.Close() })
	if err := listener.ListenAndServeTLS("", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (s *server) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if status := s.judge(request); status != http.StatusOK {
		http.Error(w, http.StatusText(status)+"; this needs the token of an account with the ClusterRole freeflow-metrics", status)
		return
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = w.Write(s.page())
}

type verdict struct {
	status int
	at     time.Time
}

// An old verdict stands while no new one can be had: the metrics say that the API server is away.
func (s *server) judge(request *http.Request) int {
	token, given := strings.CutPrefix(request.Header.Get("Authorization"), "Bearer ")
	if !given {
		return http.StatusUnauthorized
	}
	key := sha256.Sum256([]byte(token))
	last := verdict{status: http.StatusServiceUnavailable}
	if known, found := s.verdicts.Get(key); found {
		last = known.(verdict)
	}
	if time.Since(last.at) < verdictLife || last.status != http.StatusOK && !s.limiter.TryAccept() {
		return last.status
	}
	ctx, cancel := context.WithTimeout(request.Context(), requestTimeout/4)
	defer cancel()
	status, err := s.review(ctx, token)
	if err != nil {
		return last.status
	}
	// Anybody can bring bad tokens, which must not push the good ones out.
	if s.verdicts.Remove(key); status == http.StatusOK {
		s.verdicts.Add(key, verdict{status, time.Now()}, time.Hour)
	}
	return status
}

func (s *server) review(ctx context.Context, token string) (int, error) {
	identity := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	if err := s.client.Create(ctx, cluster.TokenReviews, identity); err != nil || !identity.Status.Authenticated {
		return http.StatusUnauthorized, err
	}
	user := identity.Status.User
	access := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string]authorizationv1.ExtraValue{},
		NonResourceAttributes: &authorizationv1.NonResourceAttributes{Path: path, Verb: "get"},
	}}
	for name, values := range user.Extra {
		access.Spec.Extra[name] = authorizationv1.ExtraValue(values)
	}
	if err := s.client.Create(ctx, cluster.AccessReviews, access); err != nil || !access.Status.Allowed {
		return http.StatusForbidden, err
	}
	return http.StatusOK, nil
}

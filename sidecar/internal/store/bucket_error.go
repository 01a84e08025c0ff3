package store

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/tuck/tuck/sidecar/api"
)

// final marks a failure that another try cannot mend.
type final struct{ error }

var errNotS3 error = final{errors.New("the answer is not an S3 server's")}

// replyOf returns the zero value for a failure that is not the server's answer.
func replyOf(err error) minio.ErrorResponse {
	reply, _ := errors.AsType[minio.ErrorResponse](err)
	return reply
}

func codeOf(err error) string { return replyOf(err).Code }

func statusOf(err error) int { return replyOf(err).StatusCode }

func denied(err error) bool {
	switch codeOf(err) {
	case minio.AccessDenied, "ExpiredToken", "InvalidToken", "TokenRefreshRequired":
		return true
	case "XAdminUserNotFound": // versitygw's answer to a key that it does not know, with the status 404
		return true
	}
	return statusOf(err) == http.StatusForbidden || statusOf(err) == http.StatusUnauthorized || errors.Is(err, errNoKeys)
}

// rejectsConditions says whether the answer to a conditional write means that the server knows no such thing.
func rejectsConditions(err error) bool {
	switch codeOf(err) {
	case "NotImplemented", "InvalidArgument", "InvalidRequest", "UnsupportedHeader":
		return true
	}
	return statusOf(err) == http.StatusNotImplemented
}

func temporary(err error) bool {
	_, isFinal := errors.AsType[final](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if isFinal || untrusted || errors.Is(err, http.ErrSchemeMismatch) {
		return false
	}
	switch codeOf(err) {
	case "":
		return true // the connection broke, or the answer was cut short
	case "BadDigest", "XAmzContentSHA256Mismatch", "IncompleteBody", "RequestTimeout":
		return true // the request was damaged on its way
	case "InternalError", "SlowDown", "ServiceUnavailable":
		return true // these also come inside a 200
	}
	switch status := statusOf(err); status {
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented, http.StatusInsufficientStorage:
		return false
	default:
		return status >= http.StatusInternalServerError
	}
}

func (b *bucket) explain(action, key string, err error) error {
	if err == nil {
		return nil
	}
	what := fmt.Sprintf("%s %q in the store %q", action, key, b.location)
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict) {
		return fmt.Errorf("%s: %w", what, err)
	}
	code, hint := diagnose(err)
	if statusOf(err) == http.StatusInsufficientStorage || strings.HasSuffix(codeOf(err), "QuotaExceeded") {
		return api.Errorf(api.CodeStoreUnavailable, "%s: %w: the server answered %.200q", what, errFull, codeOf(err)+": "+replyOf(err).Message).
			WithHint("free space on the server, as with `tuck remove` or `tuck expire`, or lower retention.keep")
	}
	if errors.Is(err, errUnconditional) && codeOf(err) != "" {
		what += ": " + errUnconditional.Error()
	}
	// The server's words are quoted and cut: a gateway answers with a whole page.
	if reply := replyOf(err); reply.Code != "" {
		status := ""
		if reply.StatusCode != 0 {
			status = fmt.Sprintf("%d ", reply.StatusCode)
		}
		return api.Errorf(code, "%s: the server answered %s%.200q", what, status, reply.Code+": "+reply.Message).WithHint(hint)
	}
	return api.Errorf(code, "%s: %w", what, err).WithHint(hint)
}

func diagnose(err error) (api.Code, string) {
	reply := replyOf(err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, errStalled):
		return api.CodeStoreStalled, "check the network to the store, or raise transfer.stall"
	case errors.Is(err, errUnconditional):
		return api.CodeStoreUnsupported, unconditionalHint
	case errors.Is(err, errNoKeys):
		return api.CodeStoreDenied, "mend the source of keys that is named, or name one, such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY: docs/keys.md lists them"
	case reply.Code == "RequestTimeTooSkewed":
		return api.CodeStoreDenied, "set this machine's clock"
	case denied(err):
		return api.CodeStoreDenied, "check that the keys are current, and may list, read, write and delete under the session's prefix"
	case reply.Code == minio.NoSuchBucket:
		return api.CodeStoreUnavailable, "create the bucket, or correct its name in the store's URL"
	case reply.Code == minio.AuthorizationHeaderMalformed, reply.Code == minio.InvalidRegion, reply.StatusCode == http.StatusMovedPermanently:
		return api.CodeStoreUnavailable, "set AWS_REGION to the bucket's region"
	case untrusted:
		return api.CodeStoreUnavailable, "name the server's certificate authority in AWS_CA_BUNDLE"
	}
	return api.CodeStoreUnavailable, "check AWS_ENDPOINT_URL, the network and the server; tuck doctor tries each kind of request"
}

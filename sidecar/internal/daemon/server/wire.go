package server

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tuck/tuck/sidecar/api"
)

const requestHint = "GET /v1/openapi.yaml describes each route"

// readBody replaces the request's body with a copy in memory, so that no handler waits for a client.
func readBody(w http.ResponseWriter, r *http.Request) error {
	connection := http.NewResponseController(w)
	_ = connection.SetReadDeadline(time.Now().Add(patience))
	tooLarge := api.Errorf(api.CodeRequestTooLarge, "the request is larger than %d bytes", api.MaxRequestBytes).WithHint(requestHint)
	if r.ContentLength > api.MaxRequestBytes {
		return tooLarge
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, api.MaxRequestBytes))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return tooLarge
	}
	if err != nil {
		return api.Errorf(api.CodeUsage, "read the request: %w", err).WithHint(requestHint)
	}
	// The server goes on reading to notice a client that leaves, and would take a timeout for that.
	_ = connection.SetReadDeadline(time.Time{})
	r.Body = io.NopCloser(bytes.NewReader(body))
	return nil
}

// decode takes an empty body for an empty object. It refuses unknown fields, since a misspelt one would be a silent no.
func decode[Request any](r *http.Request) (Request, error) {
	var request Request
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&request)
	if err == nil {
		if _, err = decoder.Token(); !errors.Is(err, io.EOF) {
			err = errors.New("something follows the JSON object")
		}
	}
	if errors.Is(err, io.EOF) {
		return request, nil
	}
	problem := strings.TrimPrefix(err.Error(), "json: ")
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		problem = "the body must be a JSON object"
		if mistyped.Field != "" {
			problem = "the field \"" + mistyped.Field + "\" cannot be a JSON " + mistyped.Value
		}
	}
	return request, api.Errorf(api.CodeUsage, "read the request: %s", problem).WithHint(requestHint)
}

// startWrite bounds what is written next.
func startWrite(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(patience))
}

func reply[Body any](w http.ResponseWriter, status int, body Body) {
	startWrite(w)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client has gone
}

func fail(w http.ResponseWriter, err error) {
	failure := api.ErrorOf(err)
	reply(w, statusOf(failure.Code), failure)
}

func statusOf(code api.Code) int {
	switch code {
	case api.CodeUsage:
		return http.StatusBadRequest
	case api.CodeForbidden:
		return http.StatusForbidden
	case api.CodeUnknownRoute, api.CodeNoPrompt, api.CodeUnknownTurn, api.CodeUnknownSnapshot, api.CodeUnknownSession:
		return http.StatusNotFound
	case api.CodeOtherWorkspace, api.CodeFenced, api.CodeRestoreUnfinished, api.CodeAgentBusy, api.CodeConflict, api.CodeTurnUnclear:
		return http.StatusConflict
	case api.CodeRequestTooLarge:
		return http.StatusRequestEntityTooLarge
	case api.CodeNoWorkspace, api.CodeInterrupted, api.CodeStoreUnavailable, api.CodeStoreStalled:
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

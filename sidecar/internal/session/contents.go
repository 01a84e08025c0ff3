package session

import "context"

// Contents returns a value that changes whenever a saved file in the workspace may have.
func (s *Session) Contents(context.Context) (string, error) {
	return s.Status().LastWrite.String(), nil
}

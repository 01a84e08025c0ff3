package api

// Key is the result of making an encryption key.
type Key struct {
	File Path `json:"file"`
	// Recipient is the key's public half, as age writes it.
	Recipient string `json:"recipient"`
}

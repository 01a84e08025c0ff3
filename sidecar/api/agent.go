package api

// Wired is the result of putting tuck's hooks into an agent's settings, or of taking them out.
type Wired struct {
	Agent string `json:"agent"`
	File  Path   `json:"file"`
	// Changed is false if the file was as it should be already.
	Changed  bool     `json:"changed"`
	Warnings []string `json:"warnings,omitempty"`
}

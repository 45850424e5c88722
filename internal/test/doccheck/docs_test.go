package doccheck

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var root = os.DirFS("../../..")

// read returns every file with this extension, by path.
func read(t *testing.T, ext string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && (d.Name() == "testdata" || d.Name() == ".git" || name == "bin") {
			return fs.SkipDir
		}
		if err == nil && path.Ext(name) == ext {
			var data []byte
			data, err = fs.ReadFile(root, name)
			files[name] = string(data)
		}
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func squeeze(s string) string { return strings.Join(strings.Fields(s), " ") }

func TestGoCodeInDocsIsCompiled(t *testing.T) {
	var sources []string
	for _, source := range read(t, ".go") {
		sources = append(sources, squeeze(source))
	}
	blocks := 0
	for name, doc := range read(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(doc, -1) {
			blocks++
			code := squeeze(block[1])
			found := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, code) })
			assert.True(t, found, "%s has code that no .go file has:\n%s", name, block[1])
		}
	}
	require.NotZero(t, blocks)
}

func TestLinksResolve(t *testing.T) {
	docs := read(t, ".md")
	code := regexp.MustCompile("(?s)```.*?```|`[^`]*`") // in which brackets make no link
	for name, doc := range docs {
		doc = code.ReplaceAllString(doc, "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`).FindAllStringSubmatch(doc, -1) {
			target := name
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
			}
			_, err := fs.Stat(root, target)
			assert.NoError(t, err, "%s links to %s", name, link[0])
			if link[2] != "" {
				assert.Contains(t, anchors(docs[target]), link[2], "%s links to %s", name, link[0])
			}
		}
	}
}

func anchors(doc string) (all []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(doc, -1) {
		words := regexp.MustCompile(`[^\w\- ]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		all = append(all, "#"+strings.ReplaceAll(words, " ", "-"))
	}
	return all
}

func TestReadmeListsEveryPage(t *testing.T) {
	docs := read(t, ".md")
	for name := range docs {
		if path.Dir(name) == "docs" {
			assert.Contains(t, docs["README.md"], "("+name+")")
		}
	}
}

func TestEveryFuzzerIsListed(t *testing.T) {
	doc, fuzzer := read(t, ".md")["docs/testing.md"], regexp.MustCompile(`(?m)^func (Fuzz\w+)\(`)
	for name, source := range read(t, ".go") {
		for _, m := range fuzzer.FindAllStringSubmatch(source, -1) {
			row := regexp.MustCompile("`" + regexp.QuoteMeta(path.Dir(name)) + "`.*`" + m[1] + "`")
			assert.True(t, row.MatchString(doc), "docs/testing.md lacks %s of %s", m[1], name)
		}
	}
}

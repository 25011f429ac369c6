// @ts-check
// Leads the user to the session that has a task now, and names sessions by their titles.
/** @import { Dsh, SlotProps } from './dsh.js' */
window.__ModuleLoader__.load({
  id: 'dsh-hooks',
  chunk: 'client.task.js',
  factory(load) {
    const { useEffect, useState } = load('react')
    const SESSION_ID = /session-[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}/g
    const COMPOSER = '[data-composer-input]'

    /**
     * Empties a session's composer, and gives a function that puts its contents in another's.
     * @param {Dsh} conversation
     * @param {string} sessionId
     */
    function takeDraft(conversation, sessionId) {
      const source = conversation.input.shell(sessionId)
      const { draftSnapshot: draft, snapshot: { attachmentIds } } = source
      const focused = Boolean(document.activeElement?.closest(COMPOSER))
      source.setDraft('')
      for (const id of attachmentIds) source.removeAttachment(id)
      return (/** @type {string} */ targetId) => {
        const target = conversation.input.shell(targetId)
        const written = target.draftSnapshot.text
        if (draft.text !== '') target.setDraft(written === '' ? draft : `${written}\n${draft.text}`)
        target.addAttachments(attachmentIds)
        conversation.rebindDraftFiles(targetId, attachmentIds)
        if (focused) requestAnimationFrame(() => /** @type {HTMLElement?} */ (document.querySelector(COMPOSER))?.focus())
      }
    }

    /**
     * @param {Dsh} ctx
     * @returns {SlotProps['openSession']}
     */
    const sessionOpener = (ctx) => async (sessionId, draftFrom) => {
      // dsh shows an archived session as an empty page.
      if (ctx.get('workspaces').list.getSnapshot().archivedSessionIds.includes(sessionId)) {
        await ctx.uiWorkspace.unarchiveSession(sessionId)
      }
      if (draftFrom === undefined) return ctx.uiWorkspace.openSession(sessionId)
      // Taken first, since dsh discards the attachments of a session that leaves the view.
      const putDraft = takeDraft(ctx.get('conversation'), draftFrom)
      try {
        ctx.uiWorkspace.openSession(sessionId)
      } catch (error) {
        putDraft(draftFrom)
        throw error
      }
      putDraft(sessionId)
    }

    /**
     * A session as the page knows it. It has no `title` if it was deleted, or is not listed yet.
     * @param {SlotProps} props
     * @param {string} sessionId
     */
    function useListing({ useSessions, useWorkspaces }, sessionId) {
      const title = useSessions(({ byId }) => byId[sessionId]?.displayTitle)
      const archived = useWorkspaces(({ archivedSessionIds }) => archivedSessionIds.includes(sessionId))
      return { title, archived }
    }

    /**
     * The text with each session's title in place of its id.
     * @param {SlotProps} props
     * @param {string} [text]
     */
    const useTitled = ({ t, useSessions }, text = '') =>
      useSessions(({ byId }) => text.replace(SESSION_ID, (id) => (byId[id] ? t('quoted', { text: byId[id].displayTitle }) : id)))

    /** Whether an input method, such as Pinyin, holds letters that are not yet in the draft. */
    function useComposing() {
      const [composing, setComposing] = useState(false)
      useEffect(() => {
        const listening = new AbortController()
        document.addEventListener('compositionstart', () => setComposing(true), listening)
        // The editor takes the text in its own listener, so that must run first.
        document.addEventListener('compositionend', () => setTimeout(setComposing, 0, false), listening)
        return () => listening.abort()
      }, [])
      return composing
    }

    /** @type {string | undefined} The session on view, if it had its task when the user came to it. */
    let followed

    /**
     * Goes after a task that leaves the session on view. A visit to an old session is left alone.
     * @param {string} sessionId
     * @param {string | undefined} taskAt Undefined until the host has said.
     * @param {(() => void) | undefined} open Undefined while the page cannot go there.
     */
    function useFollowing(sessionId, taskAt, open) {
      const composing = useComposing()
      useEffect(() => {
        if (followed !== sessionId) followed = undefined
        if (taskAt === sessionId) followed = sessionId
        else if (followed && open && !composing) {
          // The task may have moved again by the time that its session is on view.
          followed = taskAt
          open()
        }
      })
    }

    return { sessionOpener, useFollowing, useListing, useTitled }
  },
})
